from squadbus.vendors.budget import WakeBudget

__all__ = ["WakeBudget"]
