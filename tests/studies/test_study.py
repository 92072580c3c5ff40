"""`segbundle study`: its file, its jobs and its tables."""

import gc
import json
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import FAST_2D_OPTIONS, assert_input_error, read_csv_rows, read_voxels, run_bundle

from shared_networks.bundling.locate import EMBEDDED_CODE_PATH, PACKAGE_ROOT, find_bundle
from shared_networks.cli.commands import main
from shared_networks.storage.documents import read_config
from shared_networks.studies import running
from shared_networks.studies.directory import StudyDirectory
from shared_networks.studies.groups import find_group_case_ids
from shared_networks.studies.job import run_job, select_training_options
from shared_networks.studies.plan import list_shipped_studies, read_study
from shared_networks.studies.signatures import compute_option_signature
from shared_networks.workflows.runner import open_workflow

MARKUP_ROW_NAME = "=Mine | <b>50% & $x_1$"
ROWS = {"Ours": {}, MARKUP_ROW_NAME: {"network_def::skips": "plain"}}
SINGLE_STEP_TRAINER_OPTIONS = {"max_epochs": 1, "epoch_length": 1, "train_handlers": []}
SUBMISSION_CASE_ID = "BraTS-GLI-00001-000"


def write_study_file(directory, **content):
    content = {"bundle": "shift_transunet_acdc", "options": FAST_2D_OPTIONS, "rows": ROWS} | content
    directory.mkdir(exist_ok=True)
    (directory / "study.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return directory / "study.yaml"


def copy_bundle(path):
    """Copy the cardiac bundle without its weights, and link the code into it."""
    shutil.copytree(find_bundle("shift_transunet_acdc"), path, ignore=shutil.ignore_patterns("models"))
    (path / EMBEDDED_CODE_PATH).symlink_to(PACKAGE_ROOT)


def run_study_command(*arguments):
    main(["study", *map(str, arguments)])


@pytest.fixture
def started_jobs(monkeypatch):
    """Record the jobs and run them in this process, which avoids importing torch for each."""
    recorded_jobs = []

    def run_jobs_in_process(directory, jobs, devices):
        for job, submission_scans in jobs.items():
            recorded_jobs.append(job)
            run_job(directory.write_job_record(job), devices[0], submission_scans)
        return []

    monkeypatch.setattr(running, "_run_jobs", run_jobs_in_process)
    return recorded_jobs


@pytest.fixture
def fine_tuning_options(trained):
    return {"ckpt_path": str(trained("acdc")), "learning_rate": 1e-4}


@pytest.fixture
def cardiac_study(once, data, fine_tuning_options, started_jobs):
    """A directory with a study of two rows, folds and seeds that was run in stages, and a trace of those stages."""

    def run_stages(directory):
        study_path = write_study_file(
            directory,
            folds=[0, 1],
            seeds=[1, 2],
            options=FAST_2D_OPTIONS | {"report": False},
            rows=ROWS | {"Ours": fine_tuning_options},
            published={"Ours": {"mean": 90.28, "dice": [90, 87.49, 93.35]}, "Baseline": {"mean": 80}},
        )
        arguments = [study_path, data("acdc"), directory / "out"]
        run_study_command(*arguments, "--row", 1, "--folds", 0)
        run_study_command(*arguments, "--row", "Ours")
        shutil.copy(directory / "out" / "table.md", directory / "partial_table.md")
        run_study_command(*arguments)
        run_study_command(*arguments)
        (directory / "started_jobs.json").write_text(json.dumps([str(job) for job in started_jobs]))

    return once("cardiac-study", run_stages)


@pytest.fixture
def splits(cardiac_study):
    return [json.loads((cardiac_study / "out" / "splits" / f"fold{fold}.json").read_text()) for fold in (0, 1)]


@pytest.fixture
def table(cardiac_study):
    rows = read_csv_rows(cardiac_study / "out" / "table.csv")
    return {(row["row"], row["source"], row["structure"]): row for row in rows}


def test_each_job_runs_once_across_restarts(cardiac_study):
    job_names = json.loads((cardiac_study / "started_jobs.json").read_text())

    assert len(job_names) == len(set(job_names)) == 8


def test_row_with_a_missing_fold_is_reported_as_unfinished(cardiac_study):
    assert "Not finished: =Mine" in (cardiac_study / "partial_table.md").read_text()


def test_folds_have_disjoint_test_cases(splits):
    assert not set(splits[0]["test"]) & set(splits[1]["test"])


def test_scored_patients_are_excluded_from_training(splits):
    for split in splits:
        assert split["val"] == []
        assert not {case_id[:10] for case_id in split["train"]} & {case_id[:10] for case_id in split["test"]}


def test_table_averages_over_seeds_before_cases(cardiac_study, splits, table):
    seed_scores = defaultdict(list)
    for path in cardiac_study.glob("out/rows/ours/*/eval/metrics.csv"):
        for row in read_csv_rows(path):
            if row["structure"] == "myocardium":
                seed_scores[row["case"]].append(100 * float(row["dice"]))
    case_scores = [np.mean(scores) for scores in seed_scores.values()]
    assert np.std(case_scores) > 0

    row = table["Ours", "measured", "myocardium"]

    assert int(row["cases"]) == len(case_scores) == len(splits[0]["test"] + splits[1]["test"])
    assert float(row["dice"]) == pytest.approx(np.mean(case_scores), rel=1e-5)
    assert float(row["deviation"]) == pytest.approx(np.std(case_scores, ddof=1), rel=1e-5)


def test_published_results_are_listed_separately(cardiac_study, table):
    assert table["Ours", "published", "myocardium"]["dice"] == "87.49"
    assert table["Baseline", "published", "mean"]["dice"] == "80.0"
    assert "Baseline (published)" in (cardiac_study / "out" / "report.html").read_text()


def test_ablated_network_has_fewer_parameters(table):
    ablated_row = table[f"'{MARKUP_ROW_NAME}", "measured", "mean"]

    assert float(ablated_row["parameters"]) < float(table["Ours", "measured", "mean"]["parameters"])


def test_paired_tests_count_patients_instead_of_frames(cardiac_study):
    assert {row["pairs"] for row in read_csv_rows(cardiac_study / "out" / "comparison.csv")} == {"4"}


@pytest.mark.parametrize(
    ("filename", "expected_text"),
    [
        ("table.md", r"=Mine \| \<b\>50% \& \$x\_1\$"),
        ("table.tex", r"=Mine \textbar{} \textless{}b\textgreater{}50\% \& \$x\_1\$ &"),
        ("report.html", "=Mine | &lt;b&gt;50% &amp; $x_1$"),
    ],
)
def test_row_names_are_escaped(cardiac_study, filename, expected_text):
    text = (cardiac_study / "out" / filename).read_text()

    assert expected_text in text
    assert MARKUP_ROW_NAME not in text


def test_report_warns_of_data_leakage(cardiac_study):
    assert "on scored patients: Ours." in (cardiac_study / "out" / "report.html").read_text()


def test_report_has_three_panels_for_each_of_four_examples(cardiac_study):
    assert (cardiac_study / "out" / "report.html").read_text().count("image/jpeg") == 4 * 3


def test_job_trains_the_same_weights_as_the_train_command(tmp_path, data, cardiac_study, fine_tuning_options):
    options = FAST_2D_OPTIONS | fine_tuning_options
    split_path = cardiac_study / "out" / "splits" / "fold1.json"

    run_bundle("train", "acdc", data("acdc"), tmp_path, **options, data_list_file_path=split_path, seed=2)

    expected = torch.load(tmp_path / "model.pt")
    actual = torch.load(cardiac_study / "out" / "rows" / "ours" / "fold1-seed2" / "run" / "model.pt")
    assert all(torch.equal(actual[key], expected[key]) for key in expected)


@pytest.mark.parametrize(("option", "value"), [("epochs", 2), ("protocol", "acdc")])
def test_changed_option_is_rejected_on_resume(data, cardiac_study, option, value):
    with assert_input_error(option, "another directory"):
        run_study_command(cardiac_study / "study.yaml", data("acdc"), cardiac_study / "out", f"--{option}", value)


def test_changed_dataset_is_rejected_on_resume(tmp_path, data, cardiac_study):
    shutil.copytree(data("acdc"), tmp_path / "subset", ignore=shutil.ignore_patterns("patient901"))

    with assert_input_error("with data as", "another directory"):
        run_study_command(cardiac_study / "study.yaml", tmp_path / "subset", cardiac_study / "out")


@pytest.fixture
def study_copy(tmp_path, data, cardiac_study):
    """The arguments that resume a moved copy of the finished study, with copies of its data and its bundle."""
    shutil.copytree(cardiac_study / "out", tmp_path / "out", ignore=shutil.ignore_patterns("cache"))
    shutil.copytree(data("acdc"), tmp_path / "data")
    copy_bundle(tmp_path / "shift_transunet_acdc")  # A bundle beside the study file takes precedence.
    return [shutil.copy(cardiac_study / "study.yaml", tmp_path), tmp_path / "data", tmp_path / "out"]


def test_changed_label_of_the_same_size_is_rejected_on_resume(tmp_path, study_copy):
    path = min((tmp_path / "data").rglob("*_gt.nii.gz"))
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)

    with assert_input_error("the content of the data", "another directory"):
        run_study_command(*study_copy)


@pytest.mark.parametrize("filename", ["recipe.yaml", "configs/train.json"])
def test_changed_bundle_is_rejected_on_resume(tmp_path, study_copy, filename):
    path = tmp_path / "shift_transunet_acdc" / filename
    content = read_config(path)
    content["recipes"]["tuned"]["learning_rate"] = 0.5
    path.write_text(json.dumps(content))

    with assert_input_error(filename, "another directory"):
        run_study_command(*study_copy)


def test_modified_table_is_not_replaced(tmp_path, study_copy):
    (tmp_path / "out" / "table.tex").write_text("edited for the paper")

    with assert_input_error("table.tex", "modified"):
        run_study_command(*study_copy)

    assert (tmp_path / "out" / "table.tex").read_text() == "edited for the paper"


def test_moved_study_resumes_an_interrupted_job(tmp_path, data, cardiac_study, started_jobs):
    shutil.copytree(cardiac_study / "out", tmp_path / "out")
    cost_path = tmp_path / "out" / "rows" / "ours" / "fold0-seed1" / "cost.json"
    cost_path.unlink()
    started_jobs.clear()

    run_study_command(cardiac_study / "study.yaml", data("acdc"), tmp_path / "out")

    assert [str(job) for job in started_jobs] == ["Ours (fold 0, seed 1)"]
    assert cost_path.exists()


def test_study_submits_with_an_embedding_bundle_of_other_config_ids(tmp_path, data, started_jobs):
    bundle_root = tmp_path / "%mine"  # MONAI reads a string that starts with "%" as a macro.
    copy_bundle(bundle_root)
    for path in bundle_root.glob("configs/*.json"):  # These are the ids of release 0.3.0.
        text = re.sub(r'(["@])selection\b', r"\1chosen", path.read_text())
        path.write_text(re.sub(r'(["@])reader_options\b', r"\1reading", text))
    study_path = write_study_file(tmp_path, bundle="%mine", rows={"Ours": {"report": False}})

    run_study_command(study_path, data("acdc"), tmp_path / "out", "--submit", data("acdc") / "patient901")

    with zipfile.ZipFile(tmp_path / "out" / "rows" / "ours" / "submission.zip") as archive:
        assert archive.namelist()
        assert all(name.startswith("patient901") for name in archive.namelist())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Grades 2020\n\nID;Grade;\nCASE_1; lgg ;\nb;HGG\n7;LGG\n", "utf-8-sig"),
        ("LGG\tcase_1\r\nLGG\t007\r\n", "utf-16"),
    ],
)
def test_name_mapping_is_read_as_spreadsheets_save_it(tmp_path, text, encoding):
    (tmp_path / "name_mapping.csv").write_bytes(text.encode(encoding))
    cases = [{"case": case_id, "image": str(tmp_path / f"{case_id}.nii")} for case_id in ("case_1", "b", "007")]

    assert find_group_case_ids("LGG", cases, tmp_path) == {"case_1", "007"}


def test_signature_ignores_machine_options():
    options = {"epochs": 3, "device": "cuda:1", "num_workers": 4, "compile": True, "cuda_graph": True}

    assert compute_option_signature(options) == {"epochs": 3}


@pytest.fixture
def brain_study(once, data, trained, started_jobs):
    """A directory with a study that has two tumor grades, and a submission for a scan named as in BraTS 2023."""

    def run_with_submission(directory):
        case_directories = sorted(data("brats").glob("Phantom*"))
        case_ids = [path.name for path in case_directories]
        for index, path in enumerate(case_directories[:5]):
            shutil.copytree(path, directory / "data" / ("HGG" if index < 3 else "") / path.name)
        (directory / "data" / "name_mapping.csv").write_text(f"Grade,ID\nLGG,{case_ids[3]}\nLGG,{case_ids[4]}\n")
        (directory / "split.json").write_text(json.dumps({"train": case_ids[:1], "val": case_ids[1:4]}))

        scan_directory = directory / "unlabeled" / SUBMISSION_CASE_ID
        scan_directory.mkdir(parents=True)
        for suffix_2021, suffix_2023 in {"t1": "t1n", "t1ce": "t1c", "t2": "t2w", "flair": "t2f"}.items():
            source_path = case_directories[6] / f"{case_ids[6]}_{suffix_2021}.nii.gz"
            shutil.copy(source_path, scan_directory / f"{SUBMISSION_CASE_ID}-{suffix_2023}.nii.gz")

        study_path = write_study_file(
            directory,
            bundle="getnet_brats",
            options={"epochs": 1, "patches_per_case": 1, "learning_rate": 1e-6, "data_list_file_path": "split.json"},
            rows={"Net": {"ckpt_path": str(trained("brats"))}},
            groups=["HGG", "LGG"],
        )
        run_study_command(study_path, directory / "data", directory / "out", "--submit", scan_directory.parent)

    return once("brain-study", run_with_submission)


def test_groups_are_reported_separately(brain_study):
    case_counts = {row["group"]: row["cases"] for row in read_csv_rows(brain_study / "out" / "table.csv")}

    assert case_counts == {"": "3", "HGG": "2", "LGG": "1"}


def test_submission_uses_the_label_scheme_of_its_scans(tmp_path, brain_study):
    row_directory = brain_study / "out" / "rows" / "net"
    filename = f"{SUBMISSION_CASE_ID}.nii.gz"
    options = {"ckpt_path": row_directory / "seed1234" / "run", "label_values": "2023"}
    run_bundle("inference", "brats", brain_study / "unlabeled" / SUBMISSION_CASE_ID, tmp_path / "expected", **options)

    with zipfile.ZipFile(row_directory / "submission.zip") as archive:
        assert archive.namelist() == [filename]
        mask = read_voxels(archive.extract(filename, tmp_path))

    assert mask.max() == 3
    assert np.array_equal(mask, read_voxels(tmp_path / "expected" / filename))


def test_terminated_study_resumes_despite_a_failing_row(tmp_path, data):
    rows = {"Ours": {"epochs": 8}, "Broken": {"loss": {"_target_": "torch.nn.MSELoss", "reduction": "invalid"}}}
    output_directory = tmp_path / "out"
    job_directory = output_directory / "rows" / "ours" / "seed1234"
    arguments = [write_study_file(tmp_path, rows=rows), data("acdc"), output_directory, "--device", "cpu,cpu"]
    process = subprocess.Popen([sys.executable, "-m", "shared_networks", "study", *arguments])
    while not (job_directory / "run" / "checkpoint.pt").exists():
        assert process.poll() is None
        time.sleep(0.02)
    assert (output_directory / "rows" / "broken" / "seed1234" / "output.log").exists()  # Both jobs were started.

    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert "Stopped after step" in (job_directory / "output.log").read_text()

    with assert_input_error("1 run(s) failed", "Broken"):
        run_study_command(*arguments)
    assert "Resuming" in (job_directory / "output.log").read_text()
    assert "Not finished: Broken" in (output_directory / "table.md").read_text()


@pytest.mark.parametrize(
    ("content", "expected_words"),
    [
        ({"fold": 1}, ["'folds'"]),
        ({"folds": 5}, ["[0, 1, 2, 3, 4]"]),
        ({"seeds": [1, 1]}, ["each once"]),
        ({"rows": {}}, ["no rows"]),
        ({"rows": ["a"]}, ["rows"]),
        ({"rows": {"U-Net": {}, "u net": {}}}, ["u net"]),
        ({"rows": {"A": {"seed": 1}}}, ["seeds"]),
        ({"rows": {"A": {"protocol": "acdc"}}}, ["all rows"]),
        ({"rows": {"A": {}, "B": {"learning_rte": 1}}}, ["row B", "learning_rate"]),
        ({"rows": {"A": {}, "B": {"network_def::skips": "ful"}}}, ["row B", "'full'"]),
        ({"published": {"A": {"dice": [1, 2]}}}, ["myocardium"]),
        ({"groups": ["HGG"]}, ["HGG"]),
    ],
)
def test_invalid_study_raises_before_writing_output(tmp_path, data, content, expected_words):
    with assert_input_error(*expected_words):
        run_study_command(write_study_file(tmp_path, **content), data("acdc"), tmp_path / "out")

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("value", "expected"), [(3, [3]), ("3", [3]), ("1, 2", [1, 2]), ((1, 2), [1, 2])])
def test_seeds_override_accepts_every_list_notation(tmp_path, value, expected):
    assert read_study(str(write_study_file(tmp_path)), seeds=value).seeds == expected


def test_row_names_are_not_parsed_as_yaml_scalars(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("bundle: getnet_brats\nrows:\n  1.10: {learning_rate: 1e-3}\n  no:\n")

    assert read_study(str(path)).rows == {"1.10": {"learning_rate": 0.001}, "no": {}}


def test_duplicate_row_name_is_rejected(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("bundle: getnet_brats\nrows:\n  A:\n  A: {epochs: 1}\n")

    with assert_input_error(path, "twice", "line 4"):
        read_study(str(path))


def test_output_directory_with_other_files_is_rejected(tmp_path, data):
    with assert_input_error("contains no study"):
        run_study_command(write_study_file(tmp_path), data("acdc"), tmp_path)


def list_distinct_shipped_rows():
    """Return (study name, row name) pairs. A row that several studies of a bundle share is listed once."""
    rows = {}
    for study_name in list_shipped_studies():
        study = read_study(study_name)
        for row, options in study.rows.items():
            rows.setdefault((study.bundle_root, str(options)), (study_name, row))
    return list(rows.values())


@pytest.mark.parametrize(("study_name", "row"), list_distinct_shipped_rows())
def test_every_shipped_row_takes_a_training_step(tmp_path, data, once, study_name, row):
    """The network and the recipe are unchanged. Only the patch and the batch are reduced."""
    gc.collect()  # The previous row's engine is in a reference cycle, and holds up to 2 GB.
    study = replace(read_study(study_name), folds=[None], groups=[])
    directory = StudyDirectory(study, data(study.task.name), tmp_path)
    options = select_training_options(directory.build_job_options(study.list_jobs(row)[0]))
    if not study.task.regions:
        options |= {"patch_size": [32, 64], "batch_size": 2}
    elif options.get("network_def::architecture") in ("SwinUNETR", "DynUNet"):  # They downsample five times.
        options |= {"patch_size": [32, 32, 64], "batch_size": 1}
    else:
        options |= {"patch_size": [32, 32, 32], "batch_size": 1}
    options |= {"pretrained": False, "output_dir": tmp_path, "cache_dir": once("study-cache", Path.mkdir)}
    options |= {"split": {"train": directory.cases[:1], "val": []}}
    options |= {f"train::trainer::{key}": value for key, value in SINGLE_STEP_TRAINER_OPTIONS.items()}
    trainer = open_workflow(study.bundle_root, "train", **options).parser.get_parsed_content("train::trainer")
    initial_parameters = [parameter.detach().clone() for parameter in trainer.network.parameters()]

    trainer.run()

    is_updated = [not torch.equal(*pair) for pair in zip(initial_parameters, trainer.network.parameters(), strict=True)]
    assert np.isfinite(trainer.state.output["loss"])
    assert np.mean(is_updated) > 0.8
