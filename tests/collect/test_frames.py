import gc
import sys
import threading

import pytest

from tracekit_collectors.runtime.frames import stack_of, without_collections


def test_a_stack_is_given_innermost_first():
    def inner():
        return [frame.f_code.co_name for frame in stack_of(threading.get_ident())]

    names = inner()
    assert names[names.index("inner") + 1] == "test_a_stack_is_given_innermost_first"
    assert stack_of(-1) == []


def test_a_read_that_fails_leaves_collection_on():
    with pytest.raises(ZeroDivisionError):
        without_collections(lambda: 1 / 0)
    assert gc.isenabled()


def test_the_job_never_finds_collection_switched_by_a_reader():
    job, done, interval = threading.get_ident(), threading.Event(), sys.getswitchinterval()

    def read():
        while not done.is_set():
            stack_of(job)

    reader = threading.Thread(target=read)
    sys.setswitchinterval(1e-6)
    reader.start()
    try:
        for wanted in (False, True) * 200:
            (gc.enable if wanted else gc.disable)()
            done.wait(1e-4)
            assert gc.isenabled() is wanted
    finally:
        done.set()
        reader.join()
        sys.setswitchinterval(interval)
        gc.enable()
