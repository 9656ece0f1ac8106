from squadbus.vendors.records import AgentRecord, load_records

__all__ = ["AgentRecord", "load_records"]
