"""Relations between columns: what holds in all training rows, and so must hold in every synthetic one."""

from hhsae_lightning.synthesis.relations.base import Relation
from hhsae_lightning.synthesis.relations.catalogue import check_settings, find_relations, in_force, relation_table
from hhsae_lightning.synthesis.relations.keeping import Keeper

__all__ = ["Keeper", "Relation", "check_settings", "find_relations", "in_force", "relation_table"]
