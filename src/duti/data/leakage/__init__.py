"""Exact and near duplicates: across splits, and within a split where their labels conflict."""
