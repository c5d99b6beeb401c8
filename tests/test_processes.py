"""Threads, forks, workers and installations, each in real processes."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import nbmlp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")

PACKAGE = Path(nbmlp.__file__).parent
PRELUDE = """
import faulthandler, multiprocessing, os, signal, sys, threading, time, warnings
import numpy as np
import nbmlp
from nbmlp.backends import cache
from nbmlp.backends.cpu import library, threads

faulthandler.dump_traceback_later(240, exit=True)
warnings.simplefilter("error")
warnings.filterwarnings("ignore", "Stochastic Optimizer")
warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
threads._cpu_count = lambda: 4
X = np.random.default_rng(0).normal(size=(2000, 64)).astype("f4")

def fit(seed=0, n_rows=2000, width=256, **parameters):
    model = nbmlp.MLPRegressor(hidden_layer_sizes=width, max_iter=2, random_state=seed)
    return model.set_params(**parameters).fit(X[:n_rows], X[:n_rows, 0])

def result(seed=0):
    return fit(seed).predict(X[:5]).tolist()

def fork(function):
    def bounded():
        signal.alarm(200)
        function()

    process = multiprocessing.get_context("fork").Process(target=bounded)
    process.start()
    return process

def status(process):
    process.join()
    return process.exitcode
"""


def run(folder, body, package=PACKAGE, definitions="", **variables):
    """Run a script that has `folder` for its working directory, and holds its cache there."""
    main = textwrap.indent(textwrap.dedent(body), "    ")
    (folder / "script.py").write_text(
        f"{PRELUDE}{textwrap.dedent(definitions)}\nif __name__ == '__main__':{main}"
    )
    ours = {"NBMLP_CACHE_DIR": str(folder / "cache"), "PYTHONPATH": str(package.parent)}
    unlimited = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command, environment = [sys.executable, "script.py"], unlimited | ours | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def cold_start(tmp_path_factory):
    """Eight processes on an empty cache, of which the first is killed as it writes an entry."""
    script = """
        from nbmlp.backends.cpu import compiler  # once, and not eight times

        def die(partial, path):
            os.truncate(partial, 100)
            os.kill(os.getpid(), signal.SIGKILL)

        def work(number):
            if number == 0:
                os.replace = die
            os.write(1, f"{result()}\\n".encode())

        processes = [fork(lambda: work(number)) for number in range(8)]
        assert [status(process) for process in processes] == [-signal.SIGKILL] + [0] * 7
    """
    folder = tmp_path_factory.mktemp("processes")
    return folder, run(folder, script).splitlines()


@pytest.fixture
def warm(cold_start):
    return cold_start[0]


def test_eight_processes_fill_one_cache_though_one_is_killed(cold_start):
    folder, results = cold_start
    assert len(list(folder.glob("cache/*.part"))) == 1
    later = run(folder, "\nprint(result()); assert 'numba' not in sys.modules")
    assert results == later.splitlines() * 7


def test_eight_threads_give_the_serial_results(warm):
    script = """
        from concurrent.futures import ThreadPoolExecutor

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(result, range(16))) == [result(seed) for seed in range(16)]
            model, tables = fit(), [X[i : i + n] for i in range(16) for n in (1, 7, 1900)]
            for got, table in zip(list(pool.map(model.predict, tables)), tables):
                assert np.array_equal(got, model.predict(table))
    """
    run(warm, script)


def test_forks_after_and_during_other_threads_work(warm):
    script = """
        from threadpoolctl import threadpool_info, threadpool_limits
        from nbmlp.backends.cpu import compiler
        from nbmlp.training import blas

        threadpool_limits(2, "blas")
        expected, libraries = result(), threadpool_info()

        def child():
            assert threadpool_info() == libraries
            library._addresses.clear()
            with blas.single_threaded_blas():
                assert result() == expected

        assert status(fork(child)) == 0
        for guard in (library._lock, blas._lock, blas.single_threaded_blas()):
            holding = threading.Event()

            def hold():
                with guard:
                    holding.set()
                    time.sleep(0.3)

            (thread := threading.Thread(target=hold)).start()
            holding.wait()
            assert status(fork(child)) == 0
            thread.join()

        compiling, compile_kernel = threading.Event(), compiler.compile_kernel
        compiler.compile_kernel = lambda *args: compiling.set() or compile_kernel(*args)
        (thread := threading.Thread(target=lambda: fit(activation=lambda z: z * 0.37))).start()
        compiling.wait()
        assert status(fork(lambda: fit(activation=lambda z: z * 0.73))) == 0
        thread.join()
    """
    run(warm, script)


def test_spawn_and_joblib_give_the_serial_results(warm):
    definitions = """
        def in_worker(seed):
            from nbmlp.backends.cpu.threads import thread_limit

            return result(seed), thread_limit(None)
    """
    script = """
        import joblib

        expected = [result(seed) for seed in range(4)]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.map(result, range(4)) == expected
        for backend in ("threading", "loky"):
            jobs = map(joblib.delayed(in_worker), range(4))
            results, limits = zip(*joblib.Parallel(2, backend)(jobs))
            assert list(results) == expected
        assert max(limits) <= max(1, joblib.cpu_count() // 2)
    """
    run(warm, script, definitions=definitions)


def test_a_thousand_fits_leave_nothing_running_and_leak_nothing(warm):
    script = """
        import gc

        def usage(n_fits):
            for seed in range(n_fits):
                large = seed % 25 == 24  # enough work for helper threads
                fit(seed, 2000 if large else 8, 256 if large else 8 + seed % 50).predict(X[:3])
            assert threading.active_count() == 1
            gc.collect()
            with open("/proc/self/statm") as file:
                resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return np.array([len(os.listdir("/proc/self/fd")), sys.getallocatedblocks(), resident])

        before = usage(100)
        growth = usage(1000) - before
        assert (growth < [1, 2000, 2**23]).all(), growth
        fit()
        others = time.process_time() - time.thread_time()
        time.sleep(0.3)
        assert time.process_time() - time.thread_time() - others < 0.03
    """
    run(warm, script)


@pytest.fixture
def copy(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE, tmp_path / "site" / "nbmlp", ignore=ignore)


def test_a_read_only_install_without_a_home_compiles_in_memory(cold_start, copy, tmp_path):
    (home := tmp_path / "home").touch()  # permissions would not stop root
    before = sorted(copy.rglob("*"))
    for path in (copy, *before):
        path.chmod(0o555)
    variables = {"NBMLP_CACHE_DIR": "", "XDG_CACHE_HOME": "", "PYTHONDONTWRITEBYTECODE": "1"}
    printed = run(tmp_path, "\nprint(result())", copy, HOME=str(home), **variables)
    assert printed.strip() == cold_start[1][0]
    assert sorted(copy.rglob("*")) == before
    assert {path.name for path in tmp_path.iterdir()} == {"home", "script.py", "site"}


def test_an_edit_to_nbmlp_retires_its_kernels(warm, copy):
    script = """
        library.cached = lambda key, *_: cache.cached(key, lambda: print("new") or sys.exit())
        result()
        with open(os.path.dirname(library.__file__) + "/kernels/product.py", "a") as file:
            file.write("# edited")
    """
    assert [run(warm, script, copy).strip() for _ in range(2)] == ["", "new"]


def test_an_edited_plugin_runs_its_new_code(warm, install, tmp_path):
    plugin = """
        import nbmlp

        @nbmlp.hookimpl
        def nbmlp_activations():
            return {"scaled": lambda z: z * 0.5}
    """
    script = """
        from pathlib import Path
        from nbmlp.backends.cpu import compiler

        def check(factor):
            model = fit(activation="scaled")
            (W, V), (b, c) = model.coefs_, model.intercepts_
            assert np.allclose(model.predict(X), ((X @ W + b) * factor @ V + c).ravel(), atol=1e-3)

        sys.path.append(os.environ["PLUGINS"])  # only the children import the plugin
        assert status(fork(lambda: check(0.5))) == 0
        (path,) = Path(sys.path[-1]).glob("*.py")
        path.write_text(path.read_text().replace("0.5", "0.25"))
        assert status(fork(lambda: check(0.25))) == 0
    """
    install("mine", plugin)
    run(warm, script, PLUGINS=str(tmp_path))
