# The paper's modules: communities of motifs that fire together. model=paper brings this with it.
method: leiden
