"""The sampler that draws one attribute at a time, for everyone at once, and lists no profiles."""
