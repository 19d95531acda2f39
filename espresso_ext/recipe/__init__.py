"""What the recipes share: their options, folder names, model sizes, and the sweep."""
