# Empirical mode decomposition.
- does: decomposition
  names: [sift, ensemble_sift, complete_ensemble_sift, mask_sift, iterated_mask_sift]
