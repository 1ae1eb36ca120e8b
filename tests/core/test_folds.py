import numpy as np

from forecast_recal.core.folds import blocked_folds


def test_no_fold_trains_on_a_case_that_verifies_inside_its_block():
    issue = np.repeat(np.arange(100.0), 2)
    valid = issue + 3
    block, train = blocked_folds(issue, valid)
    assert block.tolist() == np.repeat(np.arange(5), 40).tolist()
    assert np.unique(issue[~train[2]]).tolist() == list(range(37, 60))
