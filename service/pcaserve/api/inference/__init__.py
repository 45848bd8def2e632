"""The Open Inference Protocol (KServe v2): its schemas, tensor decoding and the `infer` handler."""
