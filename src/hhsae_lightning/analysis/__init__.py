"""What a run measures and draws besides its model: test figures, probes, maps and the paper's other analyses."""
