num-layers: &n 2
num-attention-heads: *n
---
