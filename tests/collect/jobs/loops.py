"""Training loops of many shapes. Each marks its iterations, so that a test can see what a step holds."""

import copy
import gc
import pickle
import threading
import time

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint


def iterations(count):
    for number in range(count):
        with record_function(f"iteration {number}"):
            pass
        yield number


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.Linear(8, 1))


def sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.01)


def loss_of(model):
    """`gpus.on_device_thread` replaces this."""
    return model(torch.randn(4, 8)).square().mean()


def update(model, optimizer):
    optimizer.zero_grad()
    loss = loss_of(model)
    loss.backward()
    optimizer.step()
    return loss


def plain(steps=8):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in iterations(steps):
        print(update(model, optimizer).item().hex())
        scheduler.step()


def two_optimizers():
    model = network()
    first, second = sgd(model[0]), sgd(model[2])
    for _ in iterations(8):
        model.zero_grad()
        loss_of(model).backward()
        second.step()
        first.step()


def optimizer_on_odd_steps():
    model = network()
    sometimes, always = sgd(model[0]), sgd(model[2])
    for number in iterations(8):
        loss_of(model).backward()
        if number % 2:
            sometimes.step()
        always.step()


def adversarial():
    models = [network(), network()]
    optimizers = [sgd(model) for model in models]
    for _ in iterations(8):
        update(models[0], optimizers[0])
        update(models[1], optimizers[1])


def accumulation(passes=7):
    model = network()
    optimizer = sgd(model)
    for _ in iterations(8):
        optimizer.zero_grad()
        for _ in range(passes):
            loss_of(model).backward()
        optimizer.step()


def scaler_skips():
    model = network()
    optimizer, scaler = sgd(model), torch.amp.GradScaler("cpu")
    for number in iterations(8):
        optimizer.zero_grad()
        scaler.scale(loss_of(model) * (float("inf") if number in (0, 1, 4) else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2.0**13


def closure():
    model = network()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        return loss

    for _ in iterations(8):
        optimizer.step(evaluate)


def replaced_optimizer():
    model = network()
    old = optimizer = sgd(model)
    for number in iterations(8):
        if number == 4:
            optimizer = torch.optim.Adam(model.parameters())
        update(model, optimizer)
    assert old is not optimizer


def copied_optimizer():
    model = network()
    model, optimizer = copy.deepcopy((model, sgd(model)))
    for _ in iterations(8):
        update(model, optimizer)
    pickle.loads(pickle.dumps((optimizer, torch.save)))


def unused_optimizer():
    model = network()
    optimizers = [sgd(model), sgd(model)]
    for _ in iterations(8):
        update(model, optimizers[0])


def resumed():
    model = network()
    optimizer = sgd(model)
    optimizer.step()  # as loading a distributed checkpoint does
    for _ in iterations(8):
        update(model, optimizer)


def optimizer_in_backward():
    model = network()
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], lr=0.01)
        parameter.register_post_accumulate_grad_hook(lambda _, optimizer=optimizer: optimizer.step())
    for _ in iterations(8):
        loss_of(model).backward()


def backward_only(passes=1):
    model = network()
    for _ in iterations(8):
        for _ in range(passes):
            recomputed = checkpoint(model, torch.randn(4, 8, requires_grad=True), use_reentrant=True)
            (recomputed.sum() + loss_of(model)).backward()


def idle_optimizer(clears=True):
    model = network()
    optimizer = sgd(model)
    for _ in iterations(8):
        if clears:
            optimizer.zero_grad()
        loss_of(model).backward()


def updated_by_hand(steps):
    model = network()
    optimizer = sgd(model)
    for _ in iterations(steps):
        loss_of(model).backward()
        with torch.no_grad():
            for weight in optimizer.param_groups[0]["params"]:
                weight -= 0.01 * weight.grad
                weight.grad = None


def functional():
    model = network()
    for _ in iterations(8):
        torch.autograd.grad(loss_of(model), list(model.parameters()))


def direct_engine(set_up_passes):
    """As Megatron does: two microbatches per step, and perhaps a pass at set-up to capture graphs."""
    model = network()
    optimizer = sgd(model)
    for _ in range(set_up_passes):
        torch.autograd.grad(loss_of(model), list(model.parameters()))
    flags = {"keep_graph": False, "create_graph": False, "allow_unreachable": True, "accumulate_grad": True}
    for _ in iterations(8):
        for _ in range(2):
            torch.autograd.Variable._execution_engine.run_backward(
                tensors=(loss_of(model),), grad_tensors=(torch.ones(()),), inputs=(), **flags
            )
        optimizer.step()


def inference():
    model, criterion = network(), nn.MSELoss()
    with torch.inference_mode():
        for _ in iterations(8):
            criterion(model(torch.randn(4, 8)), torch.zeros(4, 1))


def on_a_thread(steps=8):
    thread = threading.Thread(target=plain, args=(steps,))
    thread.start()
    thread.join()


def compiled(whole_step=False):
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model = network()
    optimizer = sgd(model)
    step = torch.compile(update, backend=backend) if whole_step else update
    forward = model if whole_step else torch.compile(model, backend=backend, fullgraph=True)
    for _ in iterations(8):
        print(step(forward, optimizer).item().hex())
    print("graph sizes", graphs)


def paced(steps=20):
    """Step n sleeps for n milliseconds."""
    model = network()
    optimizer = sgd(model)
    for number in iterations(steps):
        time.sleep(number / 1000)
        update(model, optimizer)


def eventful():
    model = network()
    optimizer = sgd(model)
    loader = torch.utils.data.DataLoader(range(64), num_workers=1, multiprocessing_context="fork")
    # What is imported inside a window with stacks gets freed memory for its name, by a fault in torch.
    next(iter(loader))
    gc.freeze()
    for number in iterations(8):
        if number == 3:
            with record_function("collecting"):
                gc.collect()
        if number == 4:
            torch.save(model.state_dict(), "model.pt")
            assert sum(int(batch) for batch in loader) == 2016  # forks a worker inside the window
        if number == 5:
            pickle.dumps(torch.ones(3))  # calls torch.save too, but is no checkpoint
        update(model, optimizer)
