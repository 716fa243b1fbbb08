"""The incident graph, for `langgraph dev`.

LANGGRAPH_CTX_INCIDENT names its settings; by default, ./incident.yaml. See incident.example.yaml beside this file.
With neither, it investigates the demo's synthetic telemetry.
"""

import logging
import os
from pathlib import Path

from langgraph_ctx.incident import load_incident_graph
from langgraph_ctx.incident.demo import demo_graph

settings = os.environ.get("LANGGRAPH_CTX_INCIDENT")
if settings or Path("incident.yaml").exists():
    graph = load_incident_graph(settings or "incident.yaml")
else:
    logging.getLogger(__name__).warning("There is no incident.yaml, so the incident graph reads synthetic telemetry.")
    graph = demo_graph()
