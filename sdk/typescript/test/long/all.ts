// No test file may await at its top level: the shared daemon stops once no test is left to run.

import "../all.js";
import "./generated.js";
import "./daemons.js";
import "./code.js";
import "./package.js";
