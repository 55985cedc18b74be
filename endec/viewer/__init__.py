"""The slice viewer: one web page, which `view` serves and `predict --report` saves."""
