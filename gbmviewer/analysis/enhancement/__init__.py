"""Prediction of new enhancement: voxel features and the weighted k-NN."""
