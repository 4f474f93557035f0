import pytest
import torch

import tracekit
from tracekit.tables.device.gpu_peaks import parse_peaks, peaks_of


@pytest.mark.parametrize("text", ["bf16", "bf16=fast", "bf16=0", "bf16=inf", "bf17=1", ""])
def test_bad_peaks_are_refused(text):
    with pytest.raises(tracekit.TracekitError, match="bf16=989"):
        parse_peaks(text)


def test_peaks_agree_with_torchs_own_table():
    table = pytest.importorskip("torch._inductor.analysis.device_info")
    for ours, theirs in [
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100"),
        ("NVIDIA A100-SXM4-80GB", "NVIDIA A100"),
        ("AMD Instinct MI300X", "AMD MI300X"),
    ]:
        info = table.lookup_device_info(theirs)
        dense = info.tops[torch.bfloat16] / info.tops_sparsity_factor
        assert (peaks_of(ours)["bf16"], peaks_of(ours)["memory"]) == pytest.approx(
            (dense, info.dram_bw_gbs), rel=0.01
        )


@pytest.mark.parametrize(
    ("device", "bf16", "memory"),
    [
        ("NVIDIA H800", 989, 3350),
        ("NVIDIA H20", 148, 4000),
        ("NVIDIA H200", 989, 4800),
        ("NVIDIA H100 NVL", 835, 3900),
        ("NVIDIA GH200 480GB", 989, 4000),
        ("NVIDIA B300 SXM6 AC", 2250, 8000),
        ("NVIDIA H800 PCIe", None, None),
    ],
)
def test_gpus_with_similar_names_are_told_apart(device, bf16, memory):
    assert (peaks_of(device).get("bf16"), peaks_of(device).get("memory")) == (bf16, memory)
