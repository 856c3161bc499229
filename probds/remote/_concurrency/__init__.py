"""One copy of the logic for threads and for asyncio. Nothing here knows Redis."""
