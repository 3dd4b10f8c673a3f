"""Run folders -> HTML. Computes no statistic."""
