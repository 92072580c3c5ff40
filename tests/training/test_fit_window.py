"""The choice of one inference window per volume at the end of a run."""

import pytest
from helpers import BUNDLES, open_training

from shared_networks import Segmenter
from shared_networks.training.validation import ValidationEvaluator


@pytest.mark.parametrize(("single_window_dice", "is_enabled"), [(0.799, True), (0.797, False)])
def test_fit_window_is_enabled_only_if_it_keeps_the_dice(tmp_path, data, monkeypatch, single_window_dice, is_enabled):
    def compute_dice(evaluator, *_):
        return single_window_dice if evaluator.inferer.fit_window else 0.8

    monkeypatch.setattr(ValidationEvaluator, "compute_dice", compute_dice)
    split_path = tmp_path / "lists.json"
    split_path.write_text('{"train": [901], "val": [902, 903, 904]}')
    open_training("brats", data("brats"), tmp_path, data_list_file_path=split_path).run()
    segmenter = Segmenter(BUNDLES["brats"], ckpt_path=tmp_path)
    assert segmenter.inferer.fits_window(segmenter.network) is is_enabled
