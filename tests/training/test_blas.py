from threadpoolctl import threadpool_info, threadpool_limits

from nbmlp.training.blas import single_threaded_blas


def counts():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_overlapping_fits_leave_the_limit_as_they_found_it():
    with threadpool_limits(2, "blas"):
        before, first, second = counts(), single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before
