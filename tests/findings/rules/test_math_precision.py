"""Steps of 1,000 us, each with one kernel of 910."""

import re

import pytest

from tests.findings.rules.finding import finding_of, findings_of
from tests.support.handmade import Handmade, load
from tracekit.model.vocabulary.slow_math import matrix_math

LOGITS = {"Input Dims": [[1024, 768], [768, 50257]], "Input type": ["c10::BFloat16"] * 2}
AMD_FLOAT32 = "Cijk_Ailk_Bljk_S_B_Bias_HA_S_SAV_UserArgs_MT256x256x16_MI16x16x1"
MISALIGNED = "cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1"


def job(kernel, capability=8, inputs=None, slow_host=False):
    trace = Handmade(deviceProperties=[{"id": 0, "name": "GPU", "computeMajor": capability}])
    for step in (1, 2):
        trace.step(step).op("aten::mm", 5, 20, **inputs or {}).kernel(10, 20, 930, kernel)
        if slow_host:  # it is busy all through the step, and launches more work at the end
            trace.op("aten::add", 20, 995).kernel(985, 990, 995, "elementwise_kernel")
        else:
            trace.call("cudaDeviceSynchronize", 25, 935)
    return trace


@pytest.mark.parametrize(
    ("kernel", "math"),
    [
        ("ampere_sgemm_128x64_nn", "float32"),
        ("void cudnn::detail::dgrad_engine<float, 512, 6, 5, 3, 3, 3, false>(int, float const*)", "float32"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4", "float32"),
        (AMD_FLOAT32, "float32"),
        ("cutlass_80_tensorop_s1688gemm_256x64_16x4_nn_align4", "tf32"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x256x32", "tf32"),
        (MISALIGNED, "misaligned"),
        ("volta_fp16_sgemm_fp16_128x32_nn", "misaligned"),
        ("ampere_s16816gemm_bf16_128x256_ldg8_stages_64x3_nt", "mixed"),
        ("ampere_fp16_s1688gemm_fp16_256x64_ldg8_f2f_tn", "mixed"),
        ("Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT32x32x256_MI16x16x1", "mixed"),
        ("nvjet_tst_192x192_64x3_2x1_v_bz_coopB_NNN", "mixed"),
        ("void gemv2T_kernel_val<int, int, float, float, float, float, 128>", ""),
    ],
)
def test_what_a_kernels_name_says(kernel, math):
    assert matrix_math(kernel) == math


@pytest.mark.parametrize(
    ("options", "saving_us", "advised"),
    [
        ({"kernel": "ampere_sgemm_128x64_nn"}, 900 * 2 / 3, "bfloat16.*set_float32_matmul_precision"),
        ({"kernel": "volta_sgemm_128x64_nn", "capability": 7}, 900 * 2 / 3, "GradScaler`[^`]*$"),
        ({"kernel": "cutlass_80_tensorop_s1688gemm_256x64"}, 900 / 3, r"bfloat16\)`[^`]*$"),
        ({"kernel": MISALIGNED, "inputs": LOGITS}, 900 / 2, r"\(50257\) to a multiple of 8"),
        ({"kernel": "void cudnn::ops::nchwToNhwcKernel<__half>(int)"}, 910, "channels_last"),
    ],
)
def test_each_slow_way_gets_its_setting_and_an_estimate(tmp_path, options, saving_us, advised):
    run = load(tmp_path, job(**options))
    finding = finding_of(run, "math_precision")
    assert finding["saving_us"] == pytest.approx(saving_us, abs=10) and finding["saving_basis"] == "estimate"
    assert re.search(advised, finding["advice"])


def test_a_gain_that_a_slow_host_would_hide_says_so(tmp_path):
    run = load(tmp_path, job("ampere_sgemm_128x64_nn", slow_host=True))
    assert run.findings()["kind"].tolist() == ["host_bound", "math_precision"]
    assert "Alone, this fix gains little" in finding_of(run, "math_precision")["evidence"]


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "ampere_bf16_s16816gemm_bf16_128x256_ldg8"},
        {"kernel": "maxwell_sgemm_128x64_nn", "capability": 6},
    ],
)
def test_mixed_precision_and_gpus_without_tensor_cores_are_no_finding(tmp_path, options):
    assert not findings_of(load(tmp_path, job(**options)), "math_precision")


@pytest.mark.parametrize(
    ("devices", "kernel", "advised"),
    [
        ([], "volta_sgemm_128x64_nn", {"float16"}),
        ([], "ampere_sgemm_128x64_nn", {"bfloat16", "tf32"}),
        ([("Tesla T4", 7, 5)], "volta_sgemm_128x64_nn", {"float16"}),
        ([("NVIDIA A100", 8, 0), ("Tesla V100", 7, 0)], "volta_sgemm_128x64_nn", {"float16"}),
        ([("AMD Instinct MI210", 9, 0)], AMD_FLOAT32, {"bfloat16"}),
        ([("AMD Instinct MI300X", 9, 4)], AMD_FLOAT32, {"bfloat16", "tf32"}),
        ([("AMD Instinct MI50/MI60", 9, 0)], AMD_FLOAT32, set()),
    ],
)
def test_only_formats_that_the_gpu_has_are_advised(tmp_path, devices, kernel, advised):
    trace = job(kernel)
    trace.top["deviceProperties"] = [
        {"id": index, "name": name, "computeMajor": major, "computeMinor": minor}
        for index, (name, major, minor) in enumerate(devices)
    ]
    advice = " ".join(one["advice"] for one in findings_of(load(tmp_path, trace), "math_precision"))
    assert set(re.findall(r"b?float16|tf32", advice)) == advised


@pytest.mark.parametrize(
    ("copy_us", "kinds"),
    [(50, ["math_precision", "exposed_copies"]), (400, ["exposed_copies", "math_precision"])],
)
def test_an_estimate_counts_a_third_in_the_order(tmp_path, copy_us, kinds):
    """Two thirds of the product are the estimate: some 620 us beside 50, or 390 us beside 400."""
    trace = Handmade(deviceProperties=[{"id": 0, "name": "GPU", "computeMajor": 8}])
    for step in (1, 2):
        trace.step(step).kernel(1, 6, 6 + copy_us, "Memcpy HtoD (Pinned -> Device)", category="gpu_memcpy")
        trace.op("aten::mm", 8, 20).kernel(10, 6 + copy_us, 995, "ampere_sgemm_128x64_nn")
        trace.call("cudaDeviceSynchronize", 25, 998)
    assert load(tmp_path, trace).findings()["kind"].tolist() == kinds


@pytest.mark.parametrize(("operator", "is_found"), [("aten::mm", True), ("aten::cumsum", False)])
def test_float64_counts_where_a_matrix_product_has_it(tmp_path, operator, is_found):
    inputs = {"Input Dims": [[64, 64]] * 2, "Input type": ["double"] * 2}
    run = load(tmp_path, Handmade(backend="gloo").op(operator, 0, 910, **inputs).steps(0, 1000))
    savings = [finding["saving_us"] for finding in findings_of(run, "math_precision")]
    assert savings == ([pytest.approx(450)] if is_found else [])
