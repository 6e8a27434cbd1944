// Interpolates dashboard variables into Lucene queries.

/** Escapes Lucene's special characters. Like Grafana, leaves numeric values unescaped. */
function escaped(value) {
  return Number.isNaN(Number(value)) ? value.replace(/[\s!"&()*+\-/:<=>?[\\\]^{|}~]/g, "\\$&") : value;
}

function luceneText({ name, multi, allValue }, values) {
  if (values === undefined) {
    if (!allValue) throw new Error(`the variable ${name} needs a value`);
    return allValue;
  }
  if (multi)
    return values.length === 0 ? "__empty__" : `(${values.map((value) => `"${escaped(value)}"`).join(" OR ")})`;
  if (values.length === 0) throw new Error(`the variable ${name} needs a value`);
  return escaped(values[0]);
}

/** Returns a function that substitutes variables in a query. A single-value variable uses its first given value. */
export function interpolator(variables, given) {
  return (text) =>
    text.replace(/\$\{([^}]*)\}|\$(\w+)/g, (whole, braced, bare) => {
      const variable = variables.find(({ name }) => name === (braced ?? bare));
      if (!variable) throw new Error(`${whole} is no variable of its dashboard`);
      return luceneText(variable, given[variable.name]?.map(String));
    });
}
