import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    rules: {
      // TypeScript knows the browser's globals.
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
      "max-lines-per-function": ["error", 70],
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Data must stay text." })),
      ],
    },
  },
];
