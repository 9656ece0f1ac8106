from squadbus.views.picture import Picture

__all__ = ["Picture"]
