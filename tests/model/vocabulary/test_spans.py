"""What the names of spans say about a job."""

from tracekit.model.vocabulary.spans import needs_a_gpu


def test_an_rnn_on_the_cpu_only_asks_about_cudnn():
    assert not needs_a_gpu("aten::cudnn_is_acceptable")
    assert needs_a_gpu("aten::_cudnn_rnn")
    assert needs_a_gpu("aten::cudnn_convolution")
