# Plotting, logging and display libraries. They have no effect on their arguments.
- does: read
  names: [seaborn.load_dataset, plotly.data.*, plotly.express.data.*]
- does: nothing
  names: ["*"]
