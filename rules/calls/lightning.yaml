# Lightning. The interpreter itself models the Trainer and its callbacks.
- does: network
  names: [LightningModule]
