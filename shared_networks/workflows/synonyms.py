"""Names that other tools use for our commands and options. They are suggested in error messages, never accepted."""

COMMAND_SYNONYMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("predict", "infer", "inference", "apply"), ("segment",)),
    **dict.fromkeys(("test", "eval", "evaluating", "validate"), ("evaluate",)),
    **dict.fromkeys(("fit", "training", "finetune", "resume"), ("train",)),
    **dict.fromkeys(("cv", "crossval", "ablation", "sweep"), ("study",)),
    **dict.fromkeys(("export", "zip", "package"), ("pack",)),
    **dict.fromkeys(("init", "create", "plan"), ("new",)),
    "metrics": ("score",),
    "verify": ("check",),
    "run": ("train", "segment", "evaluate"),
}

OPTION_SYNONYMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("tta", "flip", "mirroring", "test_time_augmentation"), ("mirror",)),
    **dict.fromkeys(("lr", "initial_lr"), ("learning_rate",)),
    **dict.fromkeys(("weights", "checkpoint", "ckpt", "chk", "model", "model_path", "ensemble"), ("ckpt_path",)),
    **dict.fromkeys(("gpu", "gpus", "cuda", "cpu", "devices", "accelerator"), ("device",)),
    **dict.fromkeys(("postprocessing", "post_processing", "postprocess", "largest_component"), ("clean_up",)),
    **dict.fromkeys(("max_epochs", "num_epochs", "n_epochs"), ("epochs",)),
    **dict.fromkeys(("max_time", "time_limit", "timeout"), ("max_minutes",)),
    **dict.fromkeys(("workers", "threads", "jobs", "n_jobs"), ("num_workers",)),
    **dict.fromkeys(("split", "splits", "split_file"), ("data_list_file_path", "subset")),
    **dict.fromkeys(("cv", "kfold", "cross_validation"), ("fold",)),
    **dict.fromkeys(("bs", "batch"), ("batch_size", "sw_batch_size")),
    **dict.fromkeys(("roi_size", "img_size", "crop_size"), ("patch_size",)),
    **dict.fromkeys(("fp16", "bf16", "dtype", "mixed_precision"), ("precision",)),
    **dict.fromkeys(("input", "data_dir", "dataset"), ("dataset_dir",)),
    **dict.fromkeys(("output", "out_dir", "save_dir"), ("output_dir",)),
    **dict.fromkeys(("softmax", "probabilities", "npz"), ("save_probabilities",)),
    "wd": ("weight_decay",),
    "pixdim": ("spacing",),
    "cache": ("cache_dir",),
    "continue": ("resume",),
    "force": ("overwrite",),
}
