// Checks of the package's errors, for `assert.rejects`.

import assert from "node:assert/strict";
import { BlueshiftError } from "../../dist/index.js";

export const coded =
  (code, message = /./) =>
  (error) => {
    assert.ok(error instanceof BlueshiftError, error);
    assert.equal(error.code, code, error.message);
    assert.match(error.message, message);
    return true;
  };
