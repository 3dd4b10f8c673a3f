"""The paper's own figures (arXiv 2605.10536, Tables 1 and 3), to stand beside ours."""

import pandas as pd

TABLE_1 = pd.DataFrame(
    [
        ("full", "context", 0.6133, 0.8726),
        ("full", "atoms", 0.6084, 0.8121),
        ("full", "motifs", 0.5381, 0.8731),
        ("full", "context+atoms", 0.6305, 0.9156),
        ("no_l0", "atoms", 0.5686, 0.8137),
        ("no_l0", "motifs", 0.5838, 0.6864),
        ("no_l0", "atoms+motifs", 0.5515, 0.7380),
    ],
    columns=["ablation", "features", "mimic", "ieee"],
)
TABLE_3 = pd.DataFrame(
    [
        ("none", 0.6650, 0.0213, 0.2177, 0.0581),
        ("CTGAN", 0.6672, 0.0200, 0.2245, 0.0565),
        ("TVAE", 0.6583, 0.0206, 0.1970, 0.0557),
        ("TabDiff", 0.6659, 0.0212, 0.2151, 0.0566),
        ("HHSAE-xb", 0.6724, 0.0229, 0.2170, 0.0602),
        ("HH-SAE", 0.6729, 0.0234, 0.2317, 0.0630),
    ],
    columns=["generator", "AUC", "AUPRC", "recall at 0.90", "best F1"],
)
