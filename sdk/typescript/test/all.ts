// Every test runs in this process, so that they share one daemon.

import "./discovery.js";
import "./errors.js";
import "./manifest.js";
import "./commands.js";
import "./files.js";
import "./sandboxes.js";
import "./network.js";
import "./retries.js";
