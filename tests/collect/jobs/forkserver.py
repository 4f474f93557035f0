"""Runs each scenario that it is asked for in a forked child, so that everything is imported only once."""

import json
import os
import signal
import sys
import traceback

import torch


def _run(scenarios, request):
    os.chdir(request["folder"])
    os.environ.update(request["environment"])
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    if request["staging"]:
        from tracekit_collectors import hooks
        from tracekit_collectors.protocol import options

        hooks.start(options.Options.from_json(request["options"]), request["staging"])
    torch.manual_seed(0)
    try:
        scenarios[request["name"]](**request["arguments"])
    except SystemExit as leaving:
        return leaving.code
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def serve(scenarios):
    torch.set_num_threads(1)
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            os.setpgid(0, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            status = _run(scenarios, json.loads(line))
            sys.stdout.flush()
            os._exit(status)
        signal.signal(signal.SIGALRM, lambda *_, group=child: os.killpg(group, signal.SIGKILL))
        signal.alarm(120)  # A scenario that hangs fails its test, and leaves nothing running.
        status = os.waitpid(child, 0)[1]
        signal.alarm(0)
        print(os.waitstatus_to_exitcode(status), flush=True)
