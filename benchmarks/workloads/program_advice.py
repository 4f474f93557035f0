"""What a finding has to say to count, as regular expressions. The programs' files give only the faults."""

# For an untidy job: the kind that tracekit has for each fault, if any, and the advice that leads to its edit.
EDITS = {
    "sft.padding": ("padding", "longest"),
    "sft.accuracy": ("repeated_compute", "output of the training pass"),
    "sft.blocklist": ("data_loading", "cheaper"),
    "rlhf.cache": ("repeated_compute", "use_cache"),
    "rlhf.reference": ("unused_compute", r"requires_grad_\(False\)` on these"),
    "rlhf.reward": (None, "(?i)comput(e|ing) (it )?once"),
    "gan.loader": ("data_loading", "cheaper|whole array"),
    "gan.detach": ("unused_compute", "detach"),
    "gan.preview": ("unused_compute", "only in the steps that read"),
    "gan.snapshot": ("checkpoint", "less often"),
    "dual_encoder.fetch": ("data_loading", "batch at once|one request"),
    "dual_encoder.tower": ("unused_compute", r"requires_grad_\(False\)` on these"),
    "dual_encoder.prompts": ("repeated_compute", "once before the loop"),
    "dual_encoder.quantiles": (None, "less often"),
    "ddp_distill.sampler": ("duplicate_data", "DistributedSampler"),
    "ddp_distill.padding": ("padding", "longest"),
    "ddp_distill.teacher": ("unused_compute", r"requires_grad_\(False\)` on these"),
}

# For a public bug: words that give its cause. Those for a fault in a loader are content with the loader.
CAUSES = {
    "tensor_from_arrays": "(?i)loader|loading",
    "iloc_per_sample": "(?i)loader|loading",
    "get_vocab_in_loop": "(?i)python|tokenizers",
    "anomaly_left_on": "(?i)anomaly",
    "dense_embedding": "(?i)sparse",
    "packed_lstm": "(?i)packed",
    "denormal_factors": "(?i)denormal",
    "lora_full_weight": "(?i)full weight|whole weight",
    "gc_every_step": "(?i)garbage",
    "checkpoint_every_epoch": "(?i)checkpoint",
}
