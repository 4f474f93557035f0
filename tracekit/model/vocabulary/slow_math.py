"""Names that give away slow ways to do a model's arithmetic."""

import re

from tracekit.model.vocabulary.tensor_cores import tensor_cores

_SIXTEEN_BITS = re.compile(r"(?i)b?fp?16|half|_h(884|1688|16816)|hgemm|hmma|^Cijk_A[a-z]+_B[a-z]+_[HB]")
_FLOAT32 = re.compile(
    r"sgemm|scudnn|ffma|f32f32_f32f32|_fp32_|^Cijk_A[a-z]+_B[a-z]+_S_?B_"
    r"|(grad\w*_engine\w*|implicit_convolve\w*|winograd\w*)<float"
)
# Without an input type in its name, an `s1688` kernel takes TF32.
_TF32 = re.compile(r"tf32|xf32|_s1688(gemm|fprop|dgrad|wgrad)")
# CUTLASS names the number of elements that a kernel loads at once. Eight 16-bit numbers fill a load.
_NARROW_LOADS = re.compile(r"_align[124](?!\d)")
# These are limited by memory, whatever their type.
_NO_MATRIX_WORK = re.compile(r"(?i)gemv|depthwise|splitkreduce")

LAYOUT_TRANSPOSE = re.compile(r"(?i)nchw(to|2)nhwc|nhwc(to|2)nchw")

ATEN_OPERATOR = re.compile(r"aten::")
BATCHED_PRODUCT = re.compile(r"aten::(bmm|baddbmm_?)$")
OTHER_PRODUCT = re.compile(r"aten::(mm|addmm_?|mv|convolution)$")
SOFTMAX = re.compile(r"(?i)(?!.*(backward|bwd|log_?softmax|gumbel|^triton_)).*softmax")
RANDOM_MASK = re.compile(r"aten::(bernoulli_?|native_dropout)$")
# What `scaled_dot_product_attention` runs when none of its fused kernels accepts the arguments.
ATTENTION_FALLBACK = re.compile(r"aten::_scaled_dot_product_attention_math$")


def matrix_math(kernel: str) -> str:
    """How a product's or a convolution's kernel multiplies.

    `float32` (without tensor cores), `tf32`, `misaligned` (16-bit numbers that it cannot load whole),
    `mixed` (16 bits or fewer on tensor cores), or '' where the name does not tell.
    """
    if _NO_MATRIX_WORK.search(kernel):
        return ""
    uses_cores = tensor_cores(kernel, multiplies=True) == "yes"
    if _SIXTEEN_BITS.search(kernel):
        # Where cuBLAS gives up on tensor cores, it converts and runs an `sgemm`.
        if _NARROW_LOADS.search(kernel) or (not uses_cores and "sgemm" in kernel):
            return "misaligned"
    elif _TF32.search(kernel):
        return "tf32"
    elif _FLOAT32.search(kernel):
        return "float32"
    return "mixed" if uses_cores else ""
