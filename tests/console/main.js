// The tests share one daemon and one browser, and run in this order.

import "./empty.js";
import "./sign-in.js";
import "./journey.js";
import "./keys.js";
import "./hostile.js";
import "./long-trace.js";
