from squadbus.views.live import Live

__all__ = ["Live"]
