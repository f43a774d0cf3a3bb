// AdamW's arithmetic, for the CPU's vectors and the GPU's scalars alike. It is included in a
// namespace that has `Floats`, `Splat`, `MulAdd`, `NegMulAdd` and `Sqrt`, with BALLAST_INLINE
// defined. It cannot be a template, because a function is compiled for one vector target.

// The two moments and the master weight of one element, or of one vector of them.
struct AdamWState {
  Floats first;
  Floats second;
  Floats master;
};

BALLAST_INLINE AdamWState Step(const AdamWConstants& c, Floats unscaled_gradient, AdamWState old) {
  const Floats gradient = unscaled_gradient * Splat(c.gradient_scale);
  const Floats first = MulAdd(old.first, Splat(c.beta1), gradient * Splat(c.one_minus_beta1));
  const Floats second =
      MulAdd(old.second, Splat(c.beta2), gradient * gradient * Splat(c.one_minus_beta2));
  const Floats denominator =
      MulAdd(Sqrt(second), Splat(c.inverse_root_correction2), Splat(c.epsilon));
  return {first, second,
          NegMulAdd(first / denominator, Splat(c.step_size), old.master * Splat(c.weight_kept))};
}

BALLAST_INLINE Floats UpdatedEma(const AdamWConstants& c, Floats ema, Floats master) {
  return MulAdd(ema, Splat(c.ema_decay), master * Splat(c.one_minus_ema_decay));
}
