"""The debugger on screen. Python draws it as HTML, and the browser only reports what is clicked, typed and pressed."""
