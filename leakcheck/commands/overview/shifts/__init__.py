"""When each shift happened: the heatmap, and the charts over time."""
