"""Megatron Core's layers, schedules, DDP, optimizers and checkpoints, in a loop like Megatron-LM's."""

import functools
import multiprocessing
import signal
from pathlib import Path

import torch
from forkserver import serve
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.dist_checkpointing.strategies import filesystem_async
from megatron.core.dist_checkpointing.strategies.async_utils import AsyncCallsQueue
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.enums import ModelType
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import ColumnParallelLinear, RowParallelLinear
from megatron.core.transformer import MegatronModule, TransformerConfig
from training import EVALUATES_AFTER, SAVES_AFTER, UPDATES, WIDTH, Record, on_ranks, samples

MICROBATCH = 4


def _take_the_cpu_for_cuda():
    """Megatron names its device outright."""

    def on_cpu(create):
        @functools.wraps(create)
        def create_on_cpu(*args, device=None, **kwargs):
            return create(*args, device=None if device == "cuda" else device, **kwargs)

        return create_on_cpu

    for name in ("tensor", "zeros", "ones", "empty"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *_: None
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    type_of = torch.Tensor.type
    torch.Tensor.type = lambda tensor, *to: (
        type_of(tensor, *to) if to else type_of(tensor).replace("torch.", "torch.cuda.")
    )


class Stage(MegatronModule):
    model_type = ModelType.encoder_or_decoder
    share_embeddings_and_output_weights = pre_process = post_process = False

    def __init__(self, config):
        super().__init__(config)
        shared = {"config": config, "init_method": config.init_method, "bias": False}
        self.up = ColumnParallelLinear(WIDTH, WIDTH, **shared)
        self.down = RowParallelLinear(WIDTH, WIDTH, input_is_parallel=True, skip_bias_add=False, **shared)

    def set_input_tensor(self, received):
        (self.received,) = received

    def forward(self, batch):
        hidden, _ = self.up(batch if self.received is None else self.received)
        return self.down(hidden.relu())[0].clone()


def _build(tensor, pipeline, sharded, fp16):
    _take_the_cpu_for_cuda()
    # Megatron would spawn a manager for this queue, which would run the fork server again.
    results = filesystem_async._results_queue = multiprocessing.get_context("fork").Queue()
    results.get_nowait = lambda: results.get(timeout=60)  # Unlike a manager's, its `put` returns early.
    parallel_state.initialize_model_parallel(tensor, pipeline)
    dtype = torch.half if fp16 else torch.float
    config = TransformerConfig(
        num_layers=2,
        hidden_size=WIDTH,
        num_attention_heads=2,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        use_cpu_initialization=True,
        fp16=fp16,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        finalize_model_grads_func=finalize_model_grads,
    )
    ddp_config = DistributedDataParallelConfig(use_distributed_optimizer=sharded)
    model = DistributedDataParallel(config, ddp_config, Stage(config))
    precision = {"fp16": fp16, "params_dtype": dtype, "initial_loss_scale": 16}
    optimizer_config = OptimizerConfig(lr=1e-3, use_distributed_optimizer=sharded, **precision)
    optimizer = get_megatron_optimizer(optimizer_config, [model])
    config.grad_scale_func = optimizer.scale_loss
    return model, optimizer


def _state(model):
    stage = parallel_state.get_pipeline_model_parallel_rank()
    return model.module.sharded_state_dict(prefix=f"stage{stage}.")


def _train(model, optimizer, accumulation, save, overflows=()):
    record, skipped = Record(), 0
    data = samples().roll(100 * parallel_state.get_data_parallel_rank(), 0).to(model.config.params_dtype)
    batches = iter(torch.utils.data.DataLoader(data, MICROBATCH))

    def loss_of(output):
        loss = record.loss(output.float().square().mean())
        return loss * (1e30 if iteration in overflows else 1), {}

    def forward(batches, model):
        if model.training:
            record.microbatch(iteration, MICROBATCH)
        output = model(next(batches).unsqueeze(0))
        if not parallel_state.is_pipeline_last_stage():
            record.loss(output.sum())
        return output, loss_of

    run_passes = functools.partial(
        get_forward_backward_func(),
        forward_step_func=forward,
        data_iterator=batches,
        model=[model],
        num_microbatches=accumulation,
        seq_length=1,
        micro_batch_size=MICROBATCH,
    )
    for iteration in range(UPDATES):
        if iteration == EVALUATES_AFTER:
            model.eval()
            with torch.no_grad():
                run_passes(forward_only=True)
            model.train()
        if iteration == SAVES_AFTER:
            Path("saved").mkdir(exist_ok=True)
            save()
        model.zero_grad_buffer()
        optimizer.zero_grad()
        run_passes(forward_only=False)
        skipped += not optimizer.step()[0]
    record.report(UPDATES, skipped=skipped)


def pretrain(accumulation=1, tensor=1, pipeline=1, sharded=False, overflows=()):
    def work():
        model, optimizer = _build(tensor, pipeline, sharded, fp16=bool(overflows))
        _train(
            model, optimizer, accumulation, lambda: dist_checkpointing.save(_state(model), "saved"), overflows
        )

    on_ranks(work)


def saves_asynchronously(trouble=None):
    """Only a later step would finalise the save."""

    def work():
        model, optimizer = _build(tensor=1, pipeline=1, sharded=False, fp16=False)
        queue = AsyncCallsQueue()

        def save():
            request = dist_checkpointing.save(_state(model), "saved", async_sharded_save=True)
            if trouble == "the worker hangs":
                request = request._replace(async_fn=lambda *_, **__: signal.alarm(5) or signal.pause())
            queue.schedule_async_request(request)

        _train(model, optimizer, 1, save)

    on_ranks(work)


serve(globals())
