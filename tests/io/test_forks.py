import multiprocessing

import pytest

import duti


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="This system cannot fork.")
def test_forked_worker_raises_instead_of_hanging(loans_result, pets):
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(duti.DutiError, match="spawn"):
        pool.apply_async(duti.debug, (pets, "label")).get(timeout=120)
