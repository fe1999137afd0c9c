# PyTorch and torchvision. See also methods.yaml.
- does: tensor
  names: [tensor, Tensor, FloatTensor, LongTensor, from_numpy, as_tensor]
- does: change
  names: [diff]
  takes: [X, n, axis]
  assume: {dim: -1}
- does: statistic
  names: [quantile, nanquantile]
  takes: [X, q, axis]
- does: new-axis
  names: [stack, pad_sequence]
- does: keep
  names: [Variable, DataParallel, DistributedDataParallel, compile, relu]
- does: positions
  names: [SubsetRandomSampler]
- does: stack
  names: [cat, concat, ConcatDataset]
- does: simulate
  names: [rand, randn, randint, linspace]
- does: shuffle
  names: [randperm]
- does: write
  names: [save]
- does: load
  names: [load, torchvision.datasets.*]
- does: dataset
  names: [TensorDataset]
- does: loader
  names: [DataLoader]
  takes: [X, batch_size, shuffle, sampler, batch_sampler]
- does: loader
  names: [Subset]
  takes: [X, indices]
- does: random-pieces
  names: [random_split]
- does: loss
  names: ["torch.nn.*Loss", "torch.nn.functional.*_loss", cross_entropy, binary_cross_entropy,
    binary_cross_entropy_with_logits]
- does: network
  names: [Module, Sequential, Linear, Sigmoid, Softmax, LogSoftmax, torchvision.models.*]
- does: nothing
  names: [device, manual_seed, no_grad, inference_mode, RandomSampler, SequentialSampler,
    WeightedRandomSampler, DistributedSampler, torch.optim.*, torch.nn.utils.*]
