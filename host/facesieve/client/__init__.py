"""Galleries on a server, and searches over several vendors' galleries."""

from facesieve.client.remote import RemoteGallery, connect
from facesieve.client.vendors import VendorHit, VendorMatches, search_many

__all__ = ["RemoteGallery", "VendorHit", "VendorMatches", "connect", "search_many"]
