"""Trains, and changes the folder `out` by the route and at the moment that its arguments name."""

import atexit
import json
import os
import pickle
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import torch

model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def into_open_file():
    with open("out/model.pt", "wb") as file:
        torch.save(model.state_dict(), file)


def pickled():
    Path("out/model.pt").write_bytes(pickle.dumps(model.state_dict()))


def by_descriptor():
    os.write(os.open("config.json", os.O_WRONLY | os.O_TRUNC, dir_fd=os.open("out", os.O_RDONLY)), b"new")


def atomically():
    with tempfile.NamedTemporaryFile(delete=False) as file:
        torch.save(model.state_dict(), file)
    os.replace(file.name, "out/model.pt")


def with_notes_first():
    os.makedirs("out/new/deep")
    Path("out/new/deep/notes.json").write_text("{}")
    Path("out/config.json").write_text("{}")
    torch.save(model.state_dict(), "out/new/deep/model.pt")


def relink():
    os.symlink("elsewhere", "out/current.new")
    os.replace("out/current.new", "out/current")


def in_thread():
    thread = threading.Thread(target=torch.save, args=(model.state_dict(), "out/model.pt"))
    thread.start()
    thread.join()


def in_child():
    if not os.fork():
        torch.save(model.state_dict(), "out/model.pt")
        os._exit(0)
    os.wait()


def distributed_checkpoint():
    import torch.distributed.checkpoint as dcp

    dcp.save(model.state_dict(), checkpoint_id="out/old")


def harmless():
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.state_dict(), Path(folder) / "model.pt")
    for log in ("train.log", "out/train.log", "out/new.log"):
        with open(log, "a") as file:
            file.write("step\n")
    Path("out/config.json").write_text('{"new": 1}')
    assert json.loads(Path("out/config.json").read_text()) == {"new": 1}
    os.system("du -s out >/dev/null 2>&1; env best >/dev/null 2>&1")
    sqlite3.connect("out/state.db").execute("create temp table seen (value)").execute("select * from seen")
    os.makedirs("runs/today", exist_ok=True)
    Path("runs/today/started").touch()
    Path("events.out.tfevents.1.host").write_bytes(b"event")


ROUTES = {
    "torch_save": lambda: torch.save(model.state_dict(), "out/model.pt"),
    "new_file": lambda: torch.save(model.state_dict(), Path("out/other.pt")),
    "through_link": lambda: torch.save(model.state_dict(), "link.pt"),
    "torchscript": lambda: torch.jit.trace(model, torch.ones(4)).save("out/model.pt"),
    "numpy": lambda: np.save("out/weights", np.ones(3)),
    "as_json": lambda: Path("out/step_7.json").write_text("[0.5]"),
    "make_folder": lambda: os.makedirs("out/checkpoint-7"),
    "rmtree": lambda: shutil.rmtree("out/old", ignore_errors=True),
    "unlink": lambda: Path("out/model.pt").unlink(),
    "rename": lambda: os.rename("out/old", "out/older"),
    "copy": lambda: shutil.copy("out/old/model.pt", "out/model.pt"),
    "truncate": lambda: os.truncate("out/model.pt", 0),
    "shell_rm": lambda: os.system("rm -rf out/old"),
    "shell_cp": lambda: subprocess.run(["cp", "out/old/model.pt", "out"]),
    "shell_mv": lambda: subprocess.run(["mv", "out/old/model.pt", "out/best.pt"]),
    "rm_by_its_path": lambda: subprocess.run([shutil.which("rm", path=os.defpath), "model.pt"], cwd="out"),
    "redirection": lambda: os.system("true && echo 7 >out/model.pt 2>&1"),
    "archive": lambda: subprocess.run("cd out/old; tar cf ../model.pt *.pt", shell=True),
    "find": lambda: subprocess.run(["find", "out", "-name", "*.pt", "-delete"]),
    "database": lambda: sqlite3.connect("out/state.db").execute("create table weights (value)"),
    **{route.__name__: route for route in (into_open_file, pickled, by_descriptor, atomically, harmless)},
    **{
        route.__name__: route
        for route in (with_notes_first, in_thread, in_child, distributed_checkpoint, relink)
    },
}

save, moment = ROUTES[sys.argv[1]], sys.argv[2]
if moment == "first":
    save()
if moment == "ending":
    atexit.register(save)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: save())
try:
    for step in range(1, 100):
        model(torch.ones(3, 4)).sum().backward()
        optimizer.step()
        if moment.isdecimal() and step % int(moment) == 0:
            save()
finally:
    if moment == "ending":
        save()
