"""Versions, aliases and history in the database, and the cache of loaded models."""

from pcaserve.registry.cache import LoadedModel, ModelCache
from pcaserve.registry.commands import Registry
from pcaserve.registry.queries import RegistryReader
from pcaserve.registry.references import Reference, parse_name, parse_reference

__all__ = ["LoadedModel", "ModelCache", "Reference", "Registry", "RegistryReader", "parse_name", "parse_reference"]
