"""A Flask application with a login, with rlvisitor mounted inside it.

    INTRANET_PASSWORD=… RLVISITOR_WORKSPACE=runs/analysis flask --app flask_intranet run

All users share one password, to keep the example short. Replace it with your own authentication.
"""

import os
import secrets

from flask import Flask, redirect, request, session, url_for

import rlvisitor

PASSWORD = os.environ["INTRANET_PASSWORD"].encode()
LOGIN_FORM = """<link rel="icon" href="data:,"><form method="post">
<input name="name" placeholder="Name" required>
<input name="password" type="password" placeholder="Password"> <button>Sign in</button></form>"""

app = Flask(__name__)
app.secret_key = secrets.token_bytes()


@app.before_request
def require_login():
    if "name" not in session and request.endpoint != "login":
        return redirect(url_for("login"))
    return None


@app.route("/login", methods=["GET", "POST"])
def login():
    if not secrets.compare_digest(request.form.get("password", "").encode(), PASSWORD):
        return LOGIN_FORM
    session["name"] = request.form["name"]
    return redirect(url_for("index"))


@app.route("/")
def index():
    return '<link rel="icon" href="data:,"><h1>Intranet</h1><a href="rl/">Reinforcement learning</a>'


rlvisitor.mount(app, "/rl/", user=lambda: session["name"])
