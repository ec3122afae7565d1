"""Every state as one Scattergl trace in Dash. Usage: scattergl_app.py STEPS.parquet. Prints its URL."""

import json
import sys

import pandas as pd
import plotly.graph_objects as go
import waitress
from dash import Dash, Input, Output, dcc, html

steps = pd.read_parquet(sys.argv[1], columns=["x", "y", "value", "t"]).astype("float32")
app = Dash(__name__)
app.layout = html.Div(
    [
        html.Button("Recolour", id="recolour", n_clicks=0),
        html.Div(id="count"),
        dcc.Graph("map", config={"scrollZoom": True}, style={"width": 840, "height": 500}),
    ]
)


@app.callback(Output("map", "figure"), Input("recolour", "n_clicks"))
def build_figure(click_count):
    marker = {"size": 2, "color": steps[("value", "t")[click_count % 2]].to_numpy()}
    points = go.Scattergl(x=steps["x"].to_numpy(), y=steps["y"].to_numpy(), mode="markers", marker=marker)
    return go.Figure(points, {"dragmode": "lasso", "meta": click_count, "margin": dict.fromkeys("lrtb", 0)})


@app.callback(Output("count", "children"), Input("map", "selectedData"))
def count_selected_points(selection):
    return len(selection["points"]) if selection else 0


server = waitress.create_server(app.server, host="127.0.0.1", port=0)
print(json.dumps({"url": f"http://127.0.0.1:{server.effective_port}/"}), flush=True)
server.run()
