"""Galleries on a server, the server's administration, and searches over several vendors' galleries."""

from facesieve.client.admin import Admin
from facesieve.client.mirror import Synced, sync
from facesieve.client.remote import RemoteGallery, connect
from facesieve.client.vendors import VendorHit, VendorMatches, search_many

__all__ = ["Admin", "RemoteGallery", "Synced", "VendorHit", "VendorMatches", "connect", "search_many", "sync"]
