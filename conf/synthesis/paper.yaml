# Eq. 3 to 5 as written. With ablation=no_l0 this is HHSAE-xb.
recipe: paper
generators: [paper]
