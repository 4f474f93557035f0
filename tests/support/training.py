"""Two steps of training on one GPU, with stacks, shapes and memory, that can be checked by eye."""

from tests.support.handmade import AUTOGRAD, Handmade

A100 = "NVIDIA A100-SXM4-40GB"
GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn"
SQUARE = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["c10::BFloat16"] * 2}
_SPARSE = {"est. achieved occupancy %": 25, "blocks per SM": 0.5}
_FULL = {"est. achieved occupancy %": 100}


def on_gpu(name=A100):
    return Handmade(deviceProperties=[{"id": 0, "name": name, "totalGlobalMem": 40_000}])


def training(gpu=A100):
    trace = on_gpu(gpu)
    for step in (1, 2):
        mm, relu, kept = 10 * step, 10 * step + 1, 300 * step
        trace.step(step).frame("train.py(10): step", 1, 991).op("aten::to", 2, 8)
        copy = {"category": "gpu_memcpy", "args": {"bytes": 100_000}}
        trace.kernel(3, 10, 15, "Memcpy HtoD (Pinned -> Device)", **copy)

        trace.span("encoder", 20, 100).span("encoder", 21, 81)
        trace.frame("nn.Module: Net_0", 22, 78).frame("model.py(5): forward", 23, 77)
        trace.frame("nn.Module: Linear_0", 24, 44).frame("torch/nn/modules/linear.py(100): forward", 25, 43)
        trace.op("aten::mm", 30, 40, **SQUARE, **{"Sequence number": mm})
        trace.allocate(31, 1, kept, 1000 + kept).kernel(32, 40, 60, GEMM, args=_SPARSE)
        trace.op("aten::relu", 50, 60, **{"Sequence number": relu})
        trace.kernel(52, 70, 80, "relu_kernel", args=_FULL | {"blocks per SM": 4})
        trace.allocate(51, 2, 50, 1050 + kept).allocate(55, 2, -50, 1000 + kept)

        trace.backward("ReluBackward0", 200, 220, relu).op("aten::threshold_backward", 205, 215, AUTOGRAD)
        trace.kernel(207, 210, 240, "relu_kernel", tid=AUTOGRAD, args=_FULL)
        trace.backward("MmBackward0", 300, 340, mm).op("aten::mm", 305, 315, AUTOGRAD, **SQUARE)
        trace.allocate(306, 2, 200, 1200 + kept, AUTOGRAD)
        trace.kernel(307, 310, 370, GEMM, tid=AUTOGRAD, args=_SPARSE)
        trace.op("c10d::allreduce_", 320, 330, AUTOGRAD)
        trace.kernel(322, 400, 500, "ncclDevKernel_AllReduce", tid=AUTOGRAD)
        trace.allocate(500, 1, -kept, 1200).allocate(501, 2, -200, 1000)
    return trace
