import tracekit
from tests.collect.support import PYTHON, collect

FRAMEWORK = """\
import time, torch

def passes_on(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Layer(torch.nn.Linear):
    @passes_on
    def forward(self, x):
        time.sleep(0.1)
        return super().forward(x)

def fit(model, callback):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(8):
        model(torch.ones(4)).sum().backward()
        callback()
        optimizer.step()
"""
SCRIPT = """\
import time, torch, framework
def callback():
    time.sleep(0.1)
framework.fit(torch.nn.Sequential(framework.Layer(4, 4), framework.Layer(4, 4)), callback)
"""


def test_under_an_installed_framework_time_goes_to_the_model_and_the_callback(tmp_path):
    installed = tmp_path / "site-packages"
    installed.mkdir()
    (installed / "framework.py").write_text(FRAMEWORK)
    (tmp_path / "train.py").write_text(SCRIPT)
    result = collect(tmp_path, "--", PYTHON, "train.py", environment={"PYTHONPATH": str(installed)})
    assert result.returncode == 0, result.stderr

    run = tracekit.load(tmp_path / "profilers", cache=False)
    sites = run.host_sites().set_index("site")["host_us"]
    assert sites["framework.py(11): forward"] > 150_000 and sites["train.py(3): callback"] > 75_000
    modules = run.modules().set_index("module")
    assert modules.loc["Sequential.* (Layer)", "parent"] == "Sequential"
    assert modules.loc["Sequential.* (Layer)", "host_us"] > 150_000
